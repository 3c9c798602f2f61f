# `make install [PG_CONFIG=...] [DESTDIR=...]` installs the same files as `pg-retention install`.
# No target writes in the checkout, so `sudo make install` leaves nothing there that belongs to root.
PG_CONFIG ?= pg_config
PYTHON ?= python3
BUILDER = $(PYTHON) -B -E -s -c 'from pg_retention import builder; builder.main()'

.PHONY: check-sources install-files uninstall-files
all: check-sources
install: install-files
uninstall: uninstall-files

check-sources:
	$(BUILDER) check

install-files:
	$(BUILDER) install '$(DESTDIR)$(datadir)/extension'

uninstall-files:
	$(BUILDER) uninstall '$(DESTDIR)$(datadir)/extension'

PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error "$(PG_CONFIG) --pgxs" names no file: set PG_CONFIG, or install the server's development package)
endif
include $(PGXS)
