# Builds the server and the client into $(OUT). They use only stock libraries, not rxe-rs.
OUT ?= ../../target/replicated-log
FLAGS = -std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Werror

all: $(OUT)/log-server $(OUT)/log-client

$(OUT)/log-server: server.c raft.c
$(OUT)/log-client: client.c
$(OUT)/log-server $(OUT)/log-client: links.c $(wildcard *.h) Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -o $@ $(filter %.c,$^) -lrdmacm -libverbs

lint:
	clang-tidy --quiet --config-file ../../tests/c/.clang-tidy *.c -- $(FLAGS) -fno-caret-diagnostics

.PHONY: all lint
