site_name: recordfeed
site_dir: build/site
hooks: [.ci/docs_examples.py]
# So that the links work when the site is opened from disk.
use_directory_urls: false
extra_css: [site.css]
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Home: index.md
  - getting-started.md
  - Your data:
      - images.md
      - language-models.md
      - robot-data.md
      - tabular-data.md
      - checking.md
      - writing.md
  - Training:
      - pytorch.md
      - lightning.md
      - transformers.md
      - accelerate.md
      - jax.md
      - checkpoints.md
      - several-hosts.md
      - spark-and-ray.md
  - Coming from:
      - tf.data: from-tf-data.md
      - TensorFlow's readers: from-tensorflow.md
      - torch_xla: from-torch-xla.md
      - tfrutil: from-tfrutil.md
      - Hadoop: from-hadoop.md
      - Petastorm: from-petastorm.md
  - Reference:
      - api.md
      - reading.md
      - views.md
      - decoders.md
      - feeding.md
      - storage.md
      - formats.md
      - parquet.md
      - damage.md
      - cli.md
      - performance.md
      - limits.md
      - troubleshooting.md
      - glossary.md
      - Upgrading: upgrading.md
  - Project:
      - architecture.md
      - index-format.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            group_by_category: false
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            docstring_section_style: list
            filters: ["!^_", "^__(len|iter|getitem|call)__$"]

markdown_extensions:
  # The docstrings' examples are indented, and so name no language.
  - pymdownx.highlight: {default_lang: python}
  - pymdownx.superfences
  - toc:
      permalink: true

# "make docs" is strict, so each of these warnings fails it.
validation:
  omitted_files: warn
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn
