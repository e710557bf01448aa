# Entry points.  The extension's PGXS rules are in extension/Makefile and the
# client's in client/c/Makefile, so that "make demo" and "make test" can start on
# a machine that has no pg_config yet.

PG_CONFIG ?= pg_config
export PG_CONFIG

# Each test/GROUP/NAME with a "run" script is a suite, unless it is one of the
# long jobs that have a target of their own.
JOBS = demo serve soak bench fuzz sanitize
ALL_SUITES = $(filter-out $(JOBS),$(notdir $(patsubst %/run,%,$(wildcard test/*/*/run))))

# Suites run side by side.  The longest start first, so that none is left to run alone at the end.
LONGEST = node python faults java pgidem tap client examples package bench-smoke languages
SUITES ?= $(filter $(ALL_SUITES),$(LONGEST)) $(filter-out $(LONGEST),$(ALL_SUITES))

all install installcheck uninstall:
	$(MAKE) -C extension $@

client:
	$(MAKE) -C client/c

install-client uninstall-client:
	$(MAKE) -C client/c $(@:-client=)

clean:
	$(MAKE) -C extension clean
	$(MAKE) -C client/c clean
	rm -rf build

test:
	@test/tools/setup $(SUITES)
	@test/tools/sandbox --keep-failed test/tools/run-suites $(SUITES)

$(JOBS):
	@test/tools/setup $@
	@test/tools/sandbox "$$(test/tools/suite-path $@)/run"

dist deb:
	@extension/packaging/make-$@

portable:
	sql/assemble portable > sql/portable.sql

lint:
	@.ci/lint

.PHONY: all install installcheck uninstall client install-client \
	uninstall-client clean test $(JOBS) dist deb portable lint
