# Builds the C programs into $(OUT)/bin. They use only stock libraries, not rxe-rs.
OUT ?= ../../target/c-programs
FLAGS = -std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Werror -I. -Isupport -Icases \
	$(addprefix -isystem ,$(shell mpicc --showme:incdirs))

objects = $(patsubst %.c,$(OUT)/%.o,$(wildcard $(1)))
PROGRAMS = $(addprefix $(OUT)/bin/,verify behaviour dlopen-verbs refuse \
	cm-behaviour cm-peer mistakes rpma-session collectives soak squatter paths libfabric-stand-in.so)

all: $(PROGRAMS)

$(OUT)/bin/verify: $(call objects,verify/*.c support/*.c)
$(OUT)/bin/behaviour: $(call objects,behaviour/*.c cases/*.c support/*.c)
$(OUT)/bin/paths: $(call objects,$(filter-out %_stand_in.c,$(wildcard paths/*.c)) \
	behaviour/pair.c cases/*.c support/*.c)
$(OUT)/bin/verify $(OUT)/bin/behaviour $(OUT)/bin/paths: LIBS = -libverbs -pthread
$(OUT)/bin/libfabric-stand-in.so: paths/libfabric_stand_in.c
$(OUT)/bin/libfabric-stand-in.so: LIBS = $(FLAGS) -shared -fPIC
$(OUT)/bin/dlopen-verbs: $(call objects,dlopen_verbs.c support/check.c)
$(OUT)/bin/dlopen-verbs: LIBS = -ldl
$(OUT)/bin/refuse: $(call objects,refuse.c support/check.c)
$(OUT)/bin/cm-behaviour: $(call objects,cm/*.c cases/*.c support/*.c)
$(OUT)/bin/cm-peer: $(call objects,cm_peer.c cm/ids.c support/check.c)
$(OUT)/bin/mistakes: $(call objects,mistakes/*.c behaviour/pair.c cm/ids.c cases/*.c support/*.c)
$(OUT)/bin/soak: $(call objects,soak/*.c cm/ids.c support/check.c support/pattern.c)
$(OUT)/bin/squatter: $(call objects,squatter.c support/check.c)
$(addprefix $(OUT)/bin/,cm-behaviour cm-peer mistakes soak): LIBS = -lrdmacm -libumad -libverbs -pthread
$(OUT)/bin/rpma-session: $(call objects,rpma_session.c support/check.c support/pattern.c)
$(OUT)/bin/rpma-session: LIBS = -lrpma
$(OUT)/bin/collectives: $(call objects,collectives.c support/check.c)
$(OUT)/bin/collectives: LIBS = $(shell mpicc --showme:link)

$(PROGRAMS):
	@mkdir -p $(@D)
	$(CC) -o $@ $^ $(LIBS)

$(OUT)/%.o: %.c $(wildcard */*.h) Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -c -o $@ $<

# One file at a time, because the analyser misreads va_start in all files but the first.
lint:
	printf '%s\n' $(wildcard *.c */*.c) | xargs -I FILE clang-tidy --quiet FILE -- $(FLAGS) -fno-caret-diagnostics

.PHONY: all lint
