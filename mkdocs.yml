# Zensical builds the manual from this file.
site_name: jaxnn
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
theme:
  font: false # it would be fetched from the web
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
extra_css: [style.css]
markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search:
      separator: '[\s\-.,:()=`]+' # so that "effects" finds Model.effects
nav:
  - Start here: index.md
  - Guides:
      - guides/first-model.md
      - guides/rare-event.md
      - guides/forecast.md
      - guides/pricing.md
      - guides/survival.md
      - guides/trial.md
      - guides/text.md
      - guides/serving.md
      - guides/classroom.md
  - Reference:
      - tables.md
      - files.md
      - Kinds of response: responses.md
      - settings.md
      - results.md
      - inference.md
      - command.md
      - model-file.md
      - ONNX, weights and equations: export.md
      - limits.md
      - api.md
  - Coming from:
      - R's neuralnet: r-users.md
      - scikit-learn: sklearn-users.md
  - Measurements:
      - accuracy.md
      - speed.md
      - studies.md
  - Inside:
      - mathematics.md
      - core.md
      - architecture.md
