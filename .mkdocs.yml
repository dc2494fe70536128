site_name: hdcvx
site_description: High-dimensional penalised estimation, with a checked gap
strict: true

theme:
  name: readthedocs
  highlightjs: false

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members_order: source
            docstring_options:
              warn_missing_types: false

nav:
  - Five-minute start: index.md
  - Regression:
      - lasso.md
      - penalties.md
      - survival.md
      - multiple-responses.md
      - least-squares.md
      - best-subset.md
      - debiased-lasso.md
  - Graphs:
      - graphical-lasso.md
      - graph-models.md
      - node-wise.md
      - survey-data.md
      - edge-intervals.md
  - Signals:
      - fused-lasso.md
      - trend-filtering.md
      - change-points.md
      - potts.md
      - regression-change-points.md
  - Curves and matrices:
      - functional-regression.md
      - matrix-completion.md
  - Your own models:
      - cvxpy.md
      - composing.md
      - customising.md
      - atoms.md
  - Using it:
      - verifying.md
      - tuning.md
      - frames.md
      - saving.md
      - estimators.md
      - parallel.md
  - Reference:
      - api.md
      - guarantees.md
      - conventions.md
      - theory.md
      - benchmarks.md
      - architecture.md
      - changelog.md
