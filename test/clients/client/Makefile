# Builds the tests, with the library's sources, under the sanitizers that
# SANITIZE names.
SANITIZE ?= address,undefined
BUILD ?= build

FLAGS = -g -pthread -fsanitize=$(SANITIZE) -fno-sanitize-recover=all
OBJS = $(patsubst %.c,$(BUILD)/%.o,$(wildcard *.c))

$(BUILD)/tests: $(OBJS) library
	$(CC) $(FLAGS) -o $@ $(OBJS) $(BUILD)/lib/libpgidem.a \
		$(shell pkg-config --libs libpq check)

$(BUILD)/%.o: %.c $(wildcard *.h) ../../../client/c/pgidem.h
	mkdir -p $(BUILD)
	$(CC) $(FLAGS) -Wall $(COPT) -I../../../client/c \
		$(shell pkg-config --cflags libpq check) -c -o $@ $<

library:
	$(MAKE) -C ../../../client/c BUILD=$(abspath $(BUILD))/lib CFLAGS='$(FLAGS)' \
		$(abspath $(BUILD))/lib/libpgidem.a

.PHONY: library
