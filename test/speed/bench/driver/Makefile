# The load driver.  It needs "make client" first.
CLIENT = ../../../../client/c
LIBRARIES = libpq libcrypto hiredis

CFLAGS ?= -O2 -g

build/driver: $(wildcard *.c *.h) $(CLIENT)/build/libpgidem.a
	mkdir -p build
	$(CC) -Wall -Wextra -Werror -pthread -I$(CLIENT) $(CFLAGS) -o $@ \
		$(filter-out %.h,$^) $$(pkg-config --cflags --libs $(LIBRARIES))
