# Builds $(OUT)/verbs-load. It uses only stock libibverbs, not rxe-rs.
OUT ?= ../../target/release
SUPPORT = ../../tests/c/support
FLAGS = -std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Werror -I$(SUPPORT)
SOURCES = $(wildcard *.c) $(addprefix $(SUPPORT)/,check.c endpoint.c rendezvous.c)

$(OUT)/verbs-load: $(SOURCES) $(wildcard *.h $(SUPPORT)/*.h) Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -o $@ $(SOURCES) -libverbs -pthread

lint:
	printf '%s\n' $(wildcard *.c) | xargs -I FILE clang-tidy --quiet FILE -- $(FLAGS) -fno-caret-diagnostics

.PHONY: lint
