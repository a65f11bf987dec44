# One description for the three packages; packaging/package sets the variables.
name: ${NAME}
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: net
priority: optional
maintainer: ${MAINTAINER}
description: ${DESCRIPTION}
license: Apache-2.0
depends: ["init-system-helpers (>= 1.54~)", passwd]
recommends: [ca-certificates]
umask: 0o022
contents:
  - {src: "${TREE}", dst: /usr, type: tree, expand: true}
  - {src: "packaging/config/${CONFIG}", dst: "/etc/${NAME}/${CONFIG}", type: config, expand: true, file_info: {mode: 0o644}}
scripts:
  postinstall: packaging/debian/postinst
  preremove: packaging/debian/prerm
  postremove: packaging/debian/postrm
