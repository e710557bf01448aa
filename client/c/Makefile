# libpgidem, and the command pgidem.  Everything that is built goes into $(BUILD).
VERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" \
	../../extension/pg_idempotency.control)

# The binary interface has numbers of its own.  ABI changes only if a program
# that was built before would break; ABI_MINOR, with each node in exports.map.
ABI = 1
ABI_MINOR = 2

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
BINDIR ?= $(PREFIX)/bin
MANDIR ?= $(PREFIX)/share/man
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
COMMAND_OBJS = $(patsubst %.c,$(BUILD)/%.o,$(sort $(wildcard command/*.c)))

# Only the command needs libcurl, and the library builds without it.
HAS_CURL := $(shell $(PKG_CONFIG) --exists libcurl && echo yes)

all: library $(if $(HAS_CURL),command,no-command)

library: $(BUILD)/libpgidem.a $(BUILD)/$(SHARED)

command: $(BUILD)/pgidem

no-command:
	@echo "The command pgidem is left out: it needs libcurl's headers (on Debian, libcurl4-openssl-dev)." >&2

$(BUILD) $(BUILD)/command:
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

$(COMMAND_OBJS): OWN_CFLAGS += -I. -Wno-missing-field-initializers $(shell $(PKG_CONFIG) --cflags libcurl)
$(COMMAND_OBJS): $(wildcard command/*.h) | $(BUILD)/command

$(BUILD)/command/portable.c: ../../sql/portable.sql | $(BUILD)/command
	{ echo 'const unsigned char portable_script[] = {'; \
	  od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g'; echo '0};'; } > $@

# With the library linked in, it runs from any PREFIX.
$(BUILD)/pgidem: $(COMMAND_OBJS) $(BUILD)/command/portable.c $(BUILD)/libpgidem.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBPQ_LIBS) $(shell $(PKG_CONFIG) --libs libcurl)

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
ifdef HAS_CURL
	install -d '$(DESTDIR)$(BINDIR)' '$(DESTDIR)$(MANDIR)/man1'
	install -m 755 $(BUILD)/pgidem '$(DESTDIR)$(BINDIR)'
	install -m 644 command/pgidem.1 '$(DESTDIR)$(MANDIR)/man1'
endif

uninstall:
	rm -f '$(DESTDIR)$(BINDIR)/pgidem' '$(DESTDIR)$(MANDIR)/man1/pgidem.1' \
		'$(DESTDIR)$(INCLUDEDIR)/pgidem.h' \
		$(foreach file,libpgidem.a $(LINKNAME) $(SONAME) $(SHARED) \
			pkgconfig/libpgidem.pc,'$(DESTDIR)$(LIBDIR)/$(file)')

clean:
	rm -rf $(BUILD)

.PHONY: all library command no-command install uninstall clean
.DELETE_ON_ERROR:
