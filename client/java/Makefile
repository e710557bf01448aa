# Builds $(BUILD)/pg-idempotency-VERSION.jar without Maven.  LIBRARIES is the
# class path of the dependencies in pom.xml, the optional ones too.

VERSION := $(shell sed -n 's|^  <version>\(.*\)</version>|\1|p' pom.xml)
PGJDBC ?= /usr/share/java/postgresql.jar
LIBRARIES ?= $(PGJDBC)$(shell printf :/usr/share/java/%s.jar tomcat10-embed-core HikariCP \
	spring3-beans spring3-core spring3-jdbc spring3-transaction)
BUILD ?= build
JAVAC ?= javac

SOURCES = $(wildcard src/pgidempotency/*.java)

$(BUILD)/pg-idempotency-$(VERSION).jar: $(SOURCES) ../../sql/portable.sql ../../LICENSE
	rm -rf $(BUILD)/classes
	$(JAVAC) --release 17 -encoding UTF-8 $(JAVACFLAGS) -cp $(LIBRARIES) -d $(BUILD)/classes $(SOURCES)
	echo $(VERSION) >$(BUILD)/classes/pgidempotency/version.txt
	cp ../../sql/portable.sql $(BUILD)/classes/pgidempotency
	printf 'Automatic-Module-Name: pgidempotency\nImplementation-Version: $(VERSION)\n' >$(BUILD)/manifest
	install -D -m 644 ../../LICENSE $(BUILD)/classes/META-INF/LICENSE
	jar --create --file $@ --manifest $(BUILD)/manifest -C $(BUILD)/classes .

clean:
	rm -rf $(BUILD)

.PHONY: clean
