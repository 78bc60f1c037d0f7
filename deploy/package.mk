# Packages and installation, for the Makefile.

PREFIX := /usr/local

.PHONY: package install

package: build ## Make the archive and the wheel, in build/dist
	rm -rf build/dist
	.env/bin/python tools/package.py --output build/dist

install: build ## Install under PREFIX, which is /usr/local unless given
	.env/bin/python tools/package.py --prefix '$(DESTDIR)$(PREFIX)'
