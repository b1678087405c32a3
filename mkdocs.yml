site_name: jaxops
theme: readthedocs
nav:
  - index.md
  - semantics.md
  - porting.md
  - layers.md
  - sharding.md
  - Notebooks:
      - notebooks/1_tour.ipynb
      - notebooks/2_training.ipynb
      - notebooks/3_sequences.ipynb
      - notebooks/4_porting.ipynb
  - performance.md
  - architecture.md
  - reference.md
plugins:
  - search
  - mkdocs-jupyter
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true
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
