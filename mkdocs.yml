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
extra_css: [site.css]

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
            extensions: [dataclasses, site_extensions/reference.py]  # In this order.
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

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Coming from another SDK: other-sdks.md
      - contributing.md
  - Guides:
      - Basics:
          - agents.md
          - conversations.md
          - attachments.md
          - history.md
          - recovery.md
          - testing.md
          - sync.md
          - notebooks.md
          - platforms.md
      - Tools:
          - tools.md
          - decisions.md
          - builtin-tools.md
          - mcp.md
          - web-search.md
          - delegation.md
          - skills.md
      - Knowledge:
          - knowledge.md
          - searching.md
          - knowledge-index.md
      - Models:
          - providers.md
          - local-models.md
          - subscriptions.md
          - runtimes.md
      - Applications:
          - applications.md
          - hooks.md
          - events.md
          - costs.md
          - extending.md
      - Workflows:
          - workflows.md
          - workflow-prompts.md
          - workflow-waits.md
          - jobs.md
          - routines.md
      - Storage:
          - stores.md
          - erasing.md
          - custom-stores.md
      - Deploying:
          - workers.md
          - repair.md
          - service.md
          - callers.md
      - Front ends and other agents:
          - protocols.md
          - chat-pages.md
          - openai-api.md
          - mcp-server.md
          - a2a.md
          - mxp.md
      - Seeing and judging runs:
          - inspector.md
          - requests.md
          - observability.md
          - sql.md
          - backtests.md
          - evals.md
  - Concepts:
      - concepts.md
      - durability.md
      - replay.md
      - retrieval.md
      - security.md
      - lifecycle.md
      - following.md
      - scaling.md
      - architecture.md
  - Reference:
      - cli.md
      - http-api.md
      - limits.md
      - tool-reference.md
      - provider-reference.md
      - formats.md
      - sql-views.md
      - mxp-reference.md
      - storage.md
      - performance.md
      - crash-tests.md
  - API:
      - api/index.md
      - Agents and conversations: api/agents_kit.md
      - Values: api/values.md
      - Error classes: api/errors.md
      - Settings: api/config.md
      - Tools: api/tools.md
      - Events: api/events.md
      - Workflows: api/workflows.md
      - Routines: api/routines.md
      - Evals: api/evals.md
      - Service: api/service.md
      - MXP: api/mxp.md
      - The blocking API: api/sync.md
      - Testing: api/testing.md
      - Models and embedders: api/providers_kit.md
      - Stores: api/storage_kit.md
