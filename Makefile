EXTENSION = replication
MODULE_big = replication
DATA_built = replication--1.0.sql
PGFILEDESC = "replication - keeps tables in step with remote sources"

# A connector with a library of its own is a folder NAME that holds a module.mk.  It becomes
# replication_NAME.so, which repl_module_function() loads on first use.  The fragment sets:
#   NAME_HEADERS    the library's headers; the module is left out if one of them is missing
#   NAME_CPPFLAGS   what finds those
#   NAME_LIBS       what to link with
#   NAME_PACKAGES   the Debian packages that provide all that
#   NAME_SHARES     folders that are linked into each module that names them, and not into the core
CONNECTOR_FOLDERS := $(patsubst %/module.mk,%,$(sort $(shell find src -name module.mk)))
include $(addsuffix /module.mk,$(CONNECTOR_FOLDERS))
connector_setting = $(foreach folder,$(CONNECTOR_FOLDERS),$($(notdir $(folder))_$(1)))
MODULE_FOLDERS := $(CONNECTOR_FOLDERS) $(sort $(call connector_setting,SHARES))
objects_in = $(patsubst %.c,%.o,$(sort $(shell find $(1) -name '*.c')))

OBJS := $(filter-out $(addsuffix /%,$(MODULE_FOLDERS)),$(call objects_in,src))
SOURCE_HEADERS = $(shell find src -name '*.h')
REGRESS = $(sort $(basename $(notdir $(wildcard sql/*.sql))))

PG_CPPFLAGS = -Isrc -I$(libpq_srcdir)
PG_CFLAGS = -Wextra -Wno-unused-parameter -Wno-declaration-after-statement -fno-semantic-interposition $(WERROR)
SHLIB_LINK_INTERNAL = $(libpq)

# Nothing here is worth inlining into queries, so the build needs no clang.
override with_llvm = no
# Modules call the core, whose symbols PostgreSQL 16 and later would hide.
override CFLAGS_SL_MODULE =

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

# A PostgreSQL that was built on another system, as conda-forge's is, may name a compiler, a warning
# and a header that this one lacks.
accepts = $(shell $(CC) $(1) -E -x c /dev/null >/dev/null 2>&1 && echo yes)
ifeq ($(call accepts),)
CC = cc
endif
ifeq ($(call accepts,-Wmissing-variable-declarations),)
override CFLAGS := $(filter-out -Wmissing-variable-declarations,$(CFLAGS))
endif
override CPPFLAGS += -idirafter src/missing

# Warnings in the server's headers are not ours to fix.
override CPPFLAGS += -isystem $(includedir_server)

$(OBJS): $(SOURCE_HEADERS)

$(DATA_built): $(sort $(wildcard declarations/*.sql)) declarations
	awk 'FNR == 1 && NR > 1 { print "" } 1' $(filter %.sql,$^) >$@

# Arguments: the connector's name and its folder.  -Bsymbolic keeps its calls from reaching a
# function of the same name in another module.
define connector_rules
$(1)_OBJS := $$(call objects_in,$(2) $($(1)_SHARES))
$$($(1)_OBJS): override CPPFLAGS += $$($(1)_CPPFLAGS)
$$($(1)_OBJS): $(SOURCE_HEADERS)
replication_$(1)$(DLSUFFIX): $$($(1)_OBJS)
	$$(CC) $$(CFLAGS) -shared -Wl,-Bsymbolic -o $$@ $$^ $$(LDFLAGS) $$(LDFLAGS_SL) $$($(1)_LIBS)
ifeq ($$(call accepts,$$($(1)_CPPFLAGS) $$(addprefix -include ,$$($(1)_HEADERS))),yes)
CONNECTORS += replication_$(1)$(DLSUFFIX)
else
$$(warning Leaving out the $(1) connector, which needs $$($(1)_HEADERS), from $$($(1)_PACKAGES))
endif
endef
$(foreach folder,$(CONNECTOR_FOLDERS),$(eval $(call connector_rules,$(notdir $(folder)),$(folder))))

.PHONY: install-connectors uninstall-connectors clean-connectors connector-cppflags
all: $(CONNECTORS)
install: install-connectors
uninstall: uninstall-connectors
clean: clean-connectors

install-connectors: $(CONNECTORS) installdirs
	$(if $(CONNECTORS),$(INSTALL_SHLIB) $(CONNECTORS) '$(DESTDIR)$(pkglibdir)/')

uninstall-connectors:
	rm -f '$(DESTDIR)$(pkglibdir)'/replication_*$(DLSUFFIX)

clean-connectors:
	rm -f replication_*$(DLSUFFIX) $(foreach folder,$(MODULE_FOLDERS),$(call objects_in,$(folder)))

# For the linters.
connector-cppflags:
	@echo $(call connector_setting,CPPFLAGS)
