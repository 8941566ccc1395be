# Builds the benchmark's C programs into $(OUT). They use only stock libraries, not rxe-rs.
OUT ?= ../../target/release
SUPPORT = ../../tests/c/support
FLAGS = -std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Werror -I$(SUPPORT) -Icommon
VERBS_PROGRAMS = $(addprefix $(OUT)/,verbs-load control-cost event-loop unreliable)
PROGRAMS = $(VERBS_PROGRAMS) $(OUT)/process-vm

# Without Open MPI, only its own rows fail.
MPI_FLAGS := $(addprefix -isystem ,$(shell mpicc --showme:incdirs 2>/dev/null))
PROGRAMS += $(if $(MPI_FLAGS),$(OUT)/mpi-times)

all: $(PROGRAMS)

$(OUT)/verbs-load: $(wildcard *.c *.h)
$(OUT)/control-cost: $(wildcard costs/*.c)
$(OUT)/event-loop: $(wildcard events/*.[ch])
$(OUT)/unreliable: $(wildcard unreliable/*.c)
$(OUT)/process-vm: $(wildcard vm/*.c)
$(OUT)/mpi-times: $(wildcard mpi/*.c)
$(OUT)/mpi-times: LIBRARIES = $(MPI_FLAGS) $(shell mpicc --showme:link)
$(VERBS_PROGRAMS): $(addprefix $(SUPPORT)/,endpoint.c rendezvous.c)
$(VERBS_PROGRAMS): LIBRARIES = -lrdmacm -libverbs -pthread

$(PROGRAMS): $(SUPPORT)/check.c $(wildcard common/*.[ch] $(SUPPORT)/*.h) Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -o $@ $(filter %.c,$^) $(LIBRARIES)

lint:
	printf '%s\n' $(wildcard *.c */*.c) | xargs -I FILE clang-tidy --quiet FILE -- $(FLAGS) $(MPI_FLAGS) -fno-caret-diagnostics

.PHONY: all lint
