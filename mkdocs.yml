site_name: jaxops
theme: readthedocs
nav:
  - index.md
  - installing.md
  - functions.md
  - recipes.md
  - pools.md
  - series.md
  - segments.md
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
      - notebooks/6_filters.ipynb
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
            extensions: [mkdocs_types.py]
            # The options of single reductions are documented, and arrive through `**options`.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_source: false
            show_root_heading: true
            filters: ["^(__call__|pooling2d|output_shape|output_mask|reduce|expand|count)$", "^(get|to|from|compute)_", "^(conv|feed|recur)"]
validation:
  omitted_files: warn
  anchors: warn
