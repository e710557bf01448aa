# libpgidem.  Everything that is built goes into $(BUILD).
VERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" \
	../../extension/pg_idempotency.control)

# The binary interface has numbers of its own.  ABI changes only if a program
# that was built before would break; ABI_MINOR, with each node in exports.map.
ABI = 1
ABI_MINOR = 1

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
BUILD ?= build

# nodelete: a connection calls back into the library until it is closed.  The
# flags for macOS are untested, and there a program must not dlclose() it.
ifeq ($(shell uname -s),Darwin)
LINKNAME = libpgidem.dylib
SONAME = libpgidem.$(ABI).dylib
SHARED = libpgidem.$(ABI).$(ABI_MINOR).dylib
SHARED_FLAGS = -dynamiclib -install_name '$(LIBDIR)/$(SONAME)' \
	-compatibility_version $(ABI).$(ABI_MINOR) -current_version $(ABI).$(ABI_MINOR) \
	-Wl,-exported_symbol,'_pgidem_*'
else
LINKNAME = libpgidem.so
SONAME = libpgidem.so.$(ABI)
SHARED = $(SONAME).$(ABI_MINOR)
SHARED_FLAGS = -shared -Wl,-soname,$(SONAME) -Wl,--version-script=exports.map -Wl,-z,nodelete
PIC_FLAGS = -fPIC -fno-semantic-interposition
endif

PKG_CONFIG ?= pkg-config
LIBPQ_CFLAGS := $(shell $(PKG_CONFIG) --cflags libpq)
LIBPQ_LIBS := $(shell $(PKG_CONFIG) --libs libpq)

CFLAGS ?= -O2 -g
OWN_CFLAGS = -std=c99 -D_DEFAULT_SOURCE -DPGIDEM_VERSION='"$(VERSION)"' \
	$(PIC_FLAGS) -Wall -Wextra -Wmissing-prototypes \
	$(LIBPQ_CFLAGS)

OBJS = $(patsubst %.c,$(BUILD)/%.o,$(sort $(wildcard *.c)))

all: $(BUILD)/libpgidem.a $(BUILD)/$(SHARED)

$(BUILD):
	mkdir -p $@

$(BUILD)/%.o: %.c $(wildcard *.h) ../../extension/pg_idempotency.control | $(BUILD)
	$(CC) $(OWN_CFLAGS) $(CPPFLAGS) $(CFLAGS) $(COPT) -c -o $@ $<

$(BUILD)/libpgidem.a: $(OBJS)
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/$(SHARED): $(OBJS) exports.map
	$(CC) $(CFLAGS) $(LDFLAGS) $(SHARED_FLAGS) -o $@ $(OBJS) $(LIBPQ_LIBS)
	ln -sf $(SHARED) $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $(BUILD)/$(LINKNAME)

# The pkg-config file is written here, since only now are its paths known.
install: all
	install -d '$(DESTDIR)$(INCLUDEDIR)' '$(DESTDIR)$(LIBDIR)/pkgconfig'
	install -m 644 pgidem.h '$(DESTDIR)$(INCLUDEDIR)'
	install -m 644 $(BUILD)/libpgidem.a $(BUILD)/$(SHARED) '$(DESTDIR)$(LIBDIR)'
	ln -sf $(SHARED) '$(DESTDIR)$(LIBDIR)/$(SONAME)'
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/$(LINKNAME)'
	sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@LIBDIR@|$(LIBDIR)|' \
		-e 's|@INCLUDEDIR@|$(INCLUDEDIR)|' -e 's|@VERSION@|$(VERSION)|' \
		libpgidem.pc.in > '$(DESTDIR)$(LIBDIR)/pkgconfig/libpgidem.pc'
	chmod 644 '$(DESTDIR)$(LIBDIR)/pkgconfig/libpgidem.pc'

uninstall:
	rm -f '$(DESTDIR)$(INCLUDEDIR)/pgidem.h' \
		$(foreach file,libpgidem.a $(LINKNAME) $(SONAME) $(SHARED) \
			pkgconfig/libpgidem.pc,'$(DESTDIR)$(LIBDIR)/$(file)')

clean:
	rm -rf $(BUILD)

.PHONY: all install uninstall clean
.DELETE_ON_ERROR:
