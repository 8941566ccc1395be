# Builds verbs-load and control-cost into $(OUT). They use only stock libraries, not rxe-rs.
OUT ?= ../../target/release
SUPPORT = ../../tests/c/support
FLAGS = -std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Werror -I$(SUPPORT)
PROGRAMS = $(OUT)/verbs-load $(OUT)/control-cost

all: $(PROGRAMS)

$(OUT)/verbs-load: $(wildcard *.c *.h)
$(OUT)/control-cost: $(wildcard costs/*.c)

$(PROGRAMS): $(addprefix $(SUPPORT)/,check.c endpoint.c rendezvous.c) $(wildcard $(SUPPORT)/*.h) Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -o $@ $(filter %.c,$^) -lrdmacm -libverbs -pthread

lint:
	printf '%s\n' $(wildcard *.c */*.c) | xargs -I FILE clang-tidy --quiet FILE -- $(FLAGS) -fno-caret-diagnostics

.PHONY: all lint
