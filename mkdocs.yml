site_name: managed_ort
strict: true
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Start:
      - Install and run: index.md
      - The object model: ownership.md
  - Guides:
      - A PyTorch vision model: vision.md
      - Embeddings with FastAPI: embeddings.md
      - Text generation: generation.md
      - scikit-learn, LightGBM, XGBoost: tabular.md
      - Live audio: audio.md
      - Speed up an existing program: faster.md
      - Debug a model: debugging.md
      - Run on a GPU: gpu.md
  - Reference:
      - API: api.md
      - Options: options.md
      - Graph rewrites: rewrites.md
      - Values and types: values.md
      - Metadata: metadata.md
      - Batchers and streams: serving.md
      - Decoders: decoders.md
      - Concurrency and processes: concurrency.md
      - Memory: memory.md
      - Providers and devices: providers.md
      - Device memory and captured graphs: device-memory.md
      - Command line: command-line.md
      - Coming from another binding: migrating.md
      - Limits: limits.md
      - Performance: performance.md
      - Architecture: architecture.md
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 2
            show_root_toc_entry: false
            inherited_members: true
            filters: ["!^_"]
            merge_init_into_class: true
            show_source: false
            show_bases: false
            show_signature_annotations: true
