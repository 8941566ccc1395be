# Builds the C programs into $(OUT)/bin. They use libibverbs only, so they run on any device.
OUT ?= ../../target/c-programs
FLAGS = -std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Werror -Isupport

objects = $(patsubst %.c,$(OUT)/%.o,$(wildcard $(1)))
PROGRAMS = $(addprefix $(OUT)/bin/,verify behaviour dlopen-verbs refuse-io-uring)

all: $(PROGRAMS)

$(OUT)/bin/verify: $(call objects,verify/*.c support/*.c)
$(OUT)/bin/behaviour: $(call objects,behaviour/*.c support/*.c)
$(OUT)/bin/verify $(OUT)/bin/behaviour: LIBS = -libverbs -pthread
$(OUT)/bin/dlopen-verbs: $(call objects,dlopen_verbs.c support/check.c)
$(OUT)/bin/dlopen-verbs: LIBS = -ldl
$(OUT)/bin/refuse-io-uring: $(call objects,refuse_io_uring.c support/check.c)

$(PROGRAMS):
	@mkdir -p $(@D)
	$(CC) -o $@ $^ $(LIBS)

$(OUT)/%.o: %.c $(wildcard */*.h) Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -c -o $@ $<

# One file at a time, because the analyser misreads va_start in all files but the first.
lint:
	printf '%s\n' $(wildcard *.c */*.c) | xargs -I FILE clang-tidy --quiet FILE -- $(FLAGS)

.PHONY: all lint
