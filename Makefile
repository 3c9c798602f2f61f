# `make install [PG_CONFIG=...] [DESTDIR=...]` installs the same files as `pg-retention install`.
PG_CONFIG ?= pg_config
PYTHON ?= python3

.PHONY: extension
all: extension
install: extension

# The builder names its own files, so DATA is expanded only once it has run.
extension:
	rm -rf build/extension
	$(PYTHON) -I pg_retention/builder.py build/extension

MODULEDIR = extension
DATA = build/extension/pg_retention*
EXTRA_CLEAN = build/extension

PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error "$(PG_CONFIG) --pgxs" names no file: set PG_CONFIG, or install the server's development package)
endif
include $(PGXS)
