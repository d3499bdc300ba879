site_name: managed_ort
strict: true
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Getting started: index.md
  - Ownership and lifetimes: ownership.md
  - Memory: memory.md
  - Values and types: values.md
  - Metadata: metadata.md
  - Tabular models: tabular.md
  - Debugging a model: debugging.md
  - Options: options.md
  - Providers and devices: providers.md
  - Device memory: device-memory.md
  - Decoders: decoders.md
  - Serving many callers: serving.md
  - Concurrency and processes: concurrency.md
  - Performance: performance.md
  - Command line: command-line.md
  - Coming from another binding: migrating.md
  - Architecture: architecture.md
  - API reference: api.md
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            inherited_members: true
            filters: ["!^_"]
            merge_init_into_class: true
            show_source: false
            show_bases: false
            show_signature_annotations: true
