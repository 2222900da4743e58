site_name: jaxnn
use_directory_urls: false
exclude_docs: |
  make.py
  __pycache__/
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from the web
  navigation_depth: 2
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - Guides:
      - guides/first-model.md
      - guides/rare-event.md
      - guides/forecast.md
      - guides/pricing.md
      - guides/survival.md
      - guides/serving.md
      - guides/classroom.md
  - Reference:
      - tables.md
      - files.md
      - responses.md
      - settings.md
      - results.md
      - command.md
      - model-file.md
      - export.md
      - limits.md
      - api.md
  - Coming from:
      - r-users.md
      - sklearn-users.md
  - Measurements:
      - accuracy.md
      - speed.md
      - studies.md
  - Inside:
      - mathematics.md
      - core.md
      - architecture.md
