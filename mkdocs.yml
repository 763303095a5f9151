site_name: pytest-torch-native
site_dir: build/site
theme: readthedocs
strict: true
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            show_source: false
            show_bases: false
            separate_signature: true
            show_signature_annotations: true
            show_if_no_docstring: true
            merge_init_into_class: true
            filters: ["!^_"]
nav:
  - index.md
  - Guides:
      - comparing.md
      - tolerances.md
      - checks.md
      - invariance.md
      - parity.md
      - divergence.md
      - checkpoints.md
      - training.md
      - distributed.md
      - gates.md
      - spaces.md
      - goldens.md
      - suites.md
      - models.md
      - shapes.md
      - run-mode.md
      - moving.md
  - Reference:
      - api.md
      - plugin.md
      - torchtyc.md
      - formats.md
      - backends.md
      - performance.md
  - Contributing:
      - architecture.md
      - development.md
