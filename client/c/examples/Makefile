# Builds the examples against the library in this tree, into ../build/examples.
# With the library installed, "pkg-config --cflags --libs libpgidem" will do.
OUT = ../build/examples
PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g

all: checkout payments

checkout payments: %: $(OUT)/%

$(OUT)/payments: PACKAGES = libmicrohttpd jansson
$(OUT)/payments: old_records.c old_records.h pool.c pool.h reply.c reply.h

$(OUT)/%: %.c ../build/libpgidem.a
	mkdir -p $(OUT)
	$(CC) -Wall -Wextra -I.. $(CPPFLAGS) $(CFLAGS) $(COPT) $(LDFLAGS) -pthread -o $@ \
		$(filter %.c,$^) ../build/libpgidem.a $$($(PKG_CONFIG) --cflags --libs libpq $(PACKAGES))

../build/libpgidem.a: FORCE
	$(MAKE) -C .. library

.PHONY: all checkout payments FORCE
