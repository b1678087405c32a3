site_name: jaxops
theme: readthedocs
nav:
  - index.md
  - semantics.md
  - porting.md
  - layers.md
  - sharding.md
  - performance.md
  - architecture.md
  - reference.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_source: false
            show_root_toc_entry: false
            filters: ["!^_", "^__call__$"]
validation:
  omitted_files: warn
  anchors: warn
