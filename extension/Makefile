EXTENSION = pg_idempotency
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(EXTENSION).control)

MODULE_big = $(EXTENSION)
PGFILEDESC = "pg_idempotency - one owner and one result for each request key"
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard *.c */*.c)))
SHLIB_EXPORTS = exports.txt
DATA = $(wildcard ../sql/released/$(EXTENSION)--*.sql)
CREATE_SQL = $(EXTENSION)--$(EXTVERSION).sql
UPDATE_SQL = $(EXTENSION)--$(notdir $(wildcard ../sql/updates/*--$(EXTVERSION).sql))
DATA_built = $(CREATE_SQL) $(UPDATE_SQL)

tests_in = $(basename $(notdir $(sort $(wildcard ../test/$(1)))))

REGRESS = $(call tests_in,api/regress/sql/*.sql)
REGRESS_OPTS = --inputdir=../test/api/regress --load-extension=$(EXTENSION) \
	--encoding=UTF8 --no-locale
ISOLATION = $(call tests_in,api/isolation/specs/*.spec)
ISOLATION_OPTS = --inputdir=../test/api/isolation --load-extension=$(EXTENSION)
TAP_TESTS = 1
PROVE_TESTS = ../test/server/tap/*.pl

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

# The store uses the server's internals, which can change meaning and compile.
TESTED_SERVERS = 14 15 16 17 18
ifeq ($(filter $(TESTED_SERVERS),$(MAJORVERSION))$(filter yes,$(UNTESTED_SERVER))$(filter clean uninstall,$(MAKECMDGOALS)),)
$(error pg_idempotency has not been tested with PostgreSQL $(MAJORVERSION), only with $(TESTED_SERVERS). \
	To build it all the same, pass UNTESTED_SERVER=yes, and run "make test" before you rely on it)
endif

PG_PROVE_FLAGS += -I ../test/tools/lib

$(OBJS): $(wildcard *.h */*.h)

$(DATA_built): ../sql/assemble $(wildcard $(patsubst %,../sql/%/*.sql,common extension updates))

$(CREATE_SQL):
	../sql/assemble extension > $@

$(UPDATE_SQL):
	../sql/assemble update > $@
