CFLAGS ?= -O2 -g
override CFLAGS += -std=c11 -D_DEFAULT_SOURCE -Wall -Wextra -Werror

build/harness: $(wildcard *.c *.h)
	mkdir -p build
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^) $(shell pkg-config --cflags --libs libpq)
