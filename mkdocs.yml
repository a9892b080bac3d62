site_name: torchmanifold
theme:
  name: readthedocs
  highlightjs: false  # it would load from another site
nav:
  - Tutorial: index.md
  - Concepts: concepts.md
  - Guide: guide.md
  - Reconstruction: reconstruction.md
  - Training: training.md
  - Lightning: lightning.md
  - PyTorch Geometric: pyg.md
  - Command line: command-line.md
  - Formats: formats.md
  - From other libraries: equivalents.md
  - Accuracy: accuracy.md
  - Performance: performance.md
  - Reference: reference.md
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false, returns_named_value: false, returns_multiple_items: false}
