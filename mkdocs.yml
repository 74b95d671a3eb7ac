site_name: ding_like
site_description: Reinforcement learning that compiles your network to C, and resumes exactly.
site_dir: build/site
strict: true
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false # The site fetches nothing from other hosts.
  icon: {logo: material/robot-industrial}
  features: [content.code.copy, navigation.footer, navigation.tabs, navigation.top, search.highlight, toc.follow]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: teal}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal}
extra: {generator: false}
extra_css: [site.css]

markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true, toc_depth: 3}}]
hooks: [docs_site/hooks.py]
plugins:
  - search: {separator: '[\s\-,:=\[\]()"/.]+'}
  - autorefs: {resolve_closest: true}
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 88
            show_root_full_path: false
            show_root_heading: true
            show_if_no_docstring: true
            show_signature_annotations: true
            show_source: false
            show_labels: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/first-agent.md
      - tutorials/own-env.md
      - tutorials/middleware.md
      - tutorials/config-files.md
      - tutorials/building.md
  - How to:
      - Start:
          - choosing.md
          - not-learning.md
          - migration.md
      - Train:
          - how-to/train-from-python.md
          - how-to/command-line.md
          - how-to/configure.md
          - how-to/resume.md
          - how-to/several-machines.md
      - Envs:
          - how-to/connect-an-env.md
          - how-to/faster-envs.md
          - how-to/flaky-simulator.md
          - how-to/curriculum.md
          - how-to/images.md
          - how-to/memory.md
          - how-to/sparse-rewards.md
      - Results:
          - how-to/log-metrics.md
          - how-to/evaluate.md
          - how-to/compare-and-tune.md
          - how-to/deploy.md
      - Extend:
          - how-to/networks.md
          - how-to/write-middleware.md
          - how-to/write-a-pipeline.md
          - how-to/replay-buffer.md
          - how-to/write-an-algorithm.md
          - how-to/own-loop.md
      - Logs, games and text:
          - how-to/learn-from-logs.md
          - how-to/read-datasets.md
          - how-to/estimate-from-logs.md
          - how-to/self-play.md
          - how-to/language-models.md
  - Explanations:
      - explanations/pipeline.md
      - explanations/executors.md
      - explanations/resuming.md
  - Reference:
      - reference/keywords.md
      - reference/config.md
      - reference/commands.md
      - Python API:
          - Overview: reference/api.md
  - Results: results.md
  - Project:
      - CHANGELOG.md
      - ARCHITECTURE.md
      - CONTRIBUTING.md
