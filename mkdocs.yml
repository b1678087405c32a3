site_name: jaxops
theme: readthedocs
nav:
  - index.md
  - installing.md
  - functions.md
  - semantics.md
  - layers.md
  - porting.md
  - sharding.md
  - export.md
  - Tutorials:
      - notebooks/1_tour.ipynb
      - notebooks/2_training.ipynb
      - notebooks/3_sequences.ipynb
      - notebooks/4_porting.ipynb
      - notebooks/5_ragged.ipynb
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
            show_root_heading: true
            filters: ["^(__call__|output_shape|output_mask|[a-z_]*pool)$"]
validation:
  omitted_files: warn
  anchors: warn
