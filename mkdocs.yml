site_name: recordfeed
site_dir: build/site
theme: material
hooks: [.ci/docs_examples.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

# "make docs" is strict, so each of these warnings fails it.
validation:
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn
