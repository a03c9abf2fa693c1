site_name: fedsiege
use_directory_urls: false  # so that site/index.html opens from the disk
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # it would come from another host
  navigation_depth: 2
  prev_next_buttons_location: bottom
extra_css: [site/pygments.css, site/manual.css]
hooks: [docs/site/repository.py, docs/site/generated.py]
exclude_docs: |
  *.py
  __pycache__/

nav:
  - index.md
  - Guide:
      - guide/tutorial.md
      - guide/recommender.md
      - guide/images.md
      - guide/data.md
      - guide/extending.md
      - guide/models.md
      - guide/audit.md
      - guide/sweeps.md
      - guide/reports.md
      - guide/reproduce.md
      - guide/inside.md
      - guide/tail.md
      - guide/flower.md
      - guide/glossary.md
  - Reference:
      - reference/commands.md
      - reference/options.md
      - reference/api.md
      - reference/plugin-api.md
      - reference/training.md
      - reference/metrics.md
      - reference/audits.md
      - reference/plugins.md
      - reference/data-files.md
      - reference/grids.md
      - reference/reports.md
      - reference/stored-formats.md
      - reference/flower.md
      - reference/limits.md
  - Methods: [methods/attacks.md, methods/promotion.md, methods/backdoors.md, methods/defenses.md, methods/*.md]
  - Results: [results/index.md, results/leaderboard.md, results/*.md]
  - The project: ["*.md"]

markdown_extensions:
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc:
      permalink: "#"
      # The anchors that git hosts make.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/site/public_names.py]
            heading_level: 3
            show_root_heading: true
            show_source: false
            members_order: source
            group_by_category: false
            filters:
              - "!^_"
              # Only the simulator calls these.
              - "!^(slip|refusal_of|all_needs|rows_allowed|has_trigger|trained|holding)$"
              - "!^(room|randomness|group_tasks|fill_nearest_sums)$"
            merge_init_into_class: true
            show_signature_annotations: true
            show_labels: false
