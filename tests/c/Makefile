# Builds the C programs into $(OUT)/bin. They use only stock libraries, not rxe-rs.
OUT ?= ../../target/c-programs
COMPILERS ?= gcc
FLAGS = -std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Werror -I. -Isupport -Icases \
	$(addprefix -isystem ,$(shell mpicc --showme:incdirs))

objects = $(patsubst %.c,$(OUT)/%.o,$(wildcard $(1)))
PROGRAMS = $(addprefix $(OUT)/bin/,verify behaviour dlopen-verbs refuse \
	cm-behaviour cm-peer mistakes rpma-session collectives soak squatter paths libfabric-stand-in.so \
	hazards hangs holds checked interface-changes pinning static-verbs unlisted-verbs.so profiled slow watched views)
SANITIZED = $(foreach compiler,$(COMPILERS),$(OUT)/bin/checked-$(compiler)-address $(OUT)/bin/checked-$(compiler)-thread)
CHECKED = checked.c behaviour/pair.c cm/ids.c cases/main.c $(wildcard support/*.c)

all: $(PROGRAMS) $(SANITIZED) late-write

late-write:
	$(MAKE) -C ../../examples/late-write OUT=$(abspath $(OUT))/bin

$(OUT)/bin/verify: $(call objects,verify/*.c support/*.c)
$(OUT)/bin/behaviour: $(call objects,behaviour/*.c cases/*.c support/*.c)
$(OUT)/bin/paths: $(call objects,$(filter-out %_stand_in.c,$(wildcard paths/*.c)) \
	behaviour/pair.c cases/*.c support/*.c)
$(OUT)/bin/slow: $(call objects,slow.c behaviour/pair.c cases/*.c support/*.c)
$(OUT)/bin/watched: $(call objects,watched.c behaviour/pair.c cases/*.c support/*.c)
$(OUT)/bin/views: $(call objects,views/*.c behaviour/pair.c behaviour/neighbour.c cases/*.c support/*.c)
$(addprefix $(OUT)/bin/,verify behaviour paths slow watched views): LIBS = -libverbs -lm -pthread
$(OUT)/bin/libfabric-stand-in.so: paths/libfabric_stand_in.c
$(OUT)/bin/libfabric-stand-in.so: LIBS = $(FLAGS) -shared -fPIC
$(OUT)/bin/dlopen-verbs: $(call objects,dlopen_verbs.c support/check.c)
$(OUT)/bin/dlopen-verbs: LIBS = -ldl
$(OUT)/bin/refuse: $(call objects,refuse.c support/check.c)
$(OUT)/bin/cm-behaviour: $(call objects,cm/*.c cases/*.c support/*.c)
$(OUT)/bin/cm-peer: $(call objects,cm_peer.c cm/ids.c support/check.c)
$(OUT)/bin/mistakes: $(call objects,mistakes/*.c behaviour/pair.c cm/ids.c cases/*.c support/*.c)
$(OUT)/bin/hazards: $(call objects,hazards/*.c behaviour/pair.c behaviour/neighbour.c cases/*.c support/*.c)
$(OUT)/bin/hangs: $(call objects,hangs.c behaviour/pair.c behaviour/neighbour.c cm/ids.c cases/*.c support/*.c)
$(OUT)/bin/holds: $(call objects,holds.c behaviour/pair.c behaviour/neighbour.c cases/main.c support/*.c)
$(OUT)/bin/pinning: $(call objects,pinning/*.c behaviour/pair.c behaviour/neighbour.c cases/*.c support/*.c)
$(OUT)/bin/pinning: LIBS = -lfabric -libverbs -ldl -pthread
$(OUT)/bin/static-verbs: $(call objects,static_verbs.c)
$(OUT)/bin/static-verbs: LIBS = -l:libibverbs.a -lnl-route-3 -lnl-3 -pthread
$(OUT)/bin/unlisted-verbs.so: unlisted_verbs.c
$(OUT)/bin/unlisted-verbs.so: LIBS = $(FLAGS) -shared -fPIC -Wl,--default-symver,-soname,IBVERBS_PRIVATE_66
$(OUT)/bin/interface-changes: $(call objects,interface_changes.c behaviour/pair.c cm/ids.c cases/main.c support/*.c)
$(OUT)/bin/libcareless.so: careless.c
$(OUT)/bin/libcareless.so: private LIBS = $(FLAGS) -shared -fPIC -Wl,-soname,libcareless.so -libverbs
$(OUT)/bin/profiled: $(call objects,profiled/*.c behaviour/pair.c cm/ids.c cases/main.c support/*.c) $(OUT)/bin/libcareless.so
$(OUT)/bin/profiled: private LIBS = -Wl,-rpath,'$$ORIGIN' -lmlx5 -lrdmacm -libverbs -pthread
$(OUT)/bin/checked: $(call objects,$(CHECKED))
$(OUT)/bin/soak: $(call objects,soak/*.c cm/ids.c support/check.c support/pattern.c)
$(OUT)/bin/squatter: $(call objects,squatter.c support/check.c)
$(addprefix $(OUT)/bin/,cm-behaviour cm-peer mistakes hazards hangs holds checked interface-changes soak): LIBS = -lrdmacm -libumad -libverbs -pthread
$(OUT)/bin/rpma-session: $(call objects,rpma_session.c support/check.c support/pattern.c)
$(OUT)/bin/rpma-session: LIBS = -lrpma
$(OUT)/bin/collectives: $(call objects,collectives.c support/check.c)
$(OUT)/bin/collectives: LIBS = $(shell mpicc --showme:link)

$(PROGRAMS) $(OUT)/bin/libcareless.so:
	@mkdir -p $(@D)
	$(CC) -o $@ $^ $(LIBS)

# The stem is a compiler and a sanitizer.
$(OUT)/bin/checked-%: $(CHECKED) $(wildcard */*.h) Makefile
	@mkdir -p $(@D)
	$(subst -, -fsanitize=,$*) $(FLAGS) -O1 -o $@ $(CHECKED) -lrdmacm -libverbs -pthread

$(OUT)/%.o: %.c $(wildcard */*.h) Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -c -o $@ $<

# One file at a time, because the analyser misreads va_start in all files but the first.
lint:
	printf '%s\n' $(wildcard *.c */*.c) | xargs -I FILE clang-tidy --quiet FILE -- $(FLAGS) -fno-caret-diagnostics

.PHONY: all late-write lint
