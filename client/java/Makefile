# Builds $(BUILD)/pg-idempotency-VERSION.jar.  PGJDBC is the driver's jar.

VERSION := $(shell ../../extension/packaging/version)
PGJDBC ?= /usr/share/java/postgresql.jar
BUILD ?= build
JAVAC ?= javac

SOURCES = $(wildcard src/pgidempotency/*.java)

$(BUILD)/pg-idempotency-$(VERSION).jar: $(SOURCES) ../../LICENSE
	rm -rf $(BUILD)/classes
	$(JAVAC) --release 17 -encoding UTF-8 $(JAVACFLAGS) -cp $(PGJDBC) -d $(BUILD)/classes $(SOURCES)
	printf 'Automatic-Module-Name: pgidempotency\nImplementation-Version: $(VERSION)\n' >$(BUILD)/manifest
	install -D -m 644 ../../LICENSE $(BUILD)/classes/META-INF/LICENSE
	jar --create --file $@ --manifest $(BUILD)/manifest -C $(BUILD)/classes .

clean:
	rm -rf $(BUILD)

.PHONY: clean
