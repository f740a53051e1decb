# Build with `python -m zensical build --clean --strict`, from this folder.
site_name: agents-kit
site_description: A Python SDK for agents that outlive their process.
copyright: MIT licence

theme:
  font: false  # Web fonts would come from another host.
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - navigation.top
    - search.highlight
    - toc.follow
  icon:
    logo: lucide/book-open
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

validation:
  invalid_links: true
  invalid_link_anchors: true

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - site_extensions.outside_links:OutsideLinksExtension
  - toc:
      permalink: true
      # The same anchors as on GitHub, so that one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [site_extensions/reference.py]
            preload_modules: [_kit_core, storage_kit, providers_kit, agents_kit]
            docstring_section_style: list
            filters: ["!^_", "!^test_", "!^model_config$"]
            heading_level: 3
            inherited_members: true
            line_length: 88
            members_order: source
            merge_init_into_class: true
            overloads_only: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
