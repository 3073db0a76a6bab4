site_name: Demur
site_description: Serves deep ensembles, and knows when to hold back.
use_directory_urls: false # so that the site also opens from a folder
hooks: [docs/hooks/reference.py]
exclude_docs: hooks/

theme:
  name: readthedocs
  highlightjs: false # The theme would fetch it from elsewhere, so Pygments colours the code.
  prev_next_buttons_location: bottom
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - Tutorial:
      - tutorial/first-model.md
      - tutorial/own-networks.md
  - Guides:
      - guides/ward.md
      - guides/desk.md
      - guides/members.md
      - guides/inputs.md
      - guides/calibrating.md
      - guides/deploying.md
      - guides/operating.md
      - guides/journal.md
      - guides/troubleshooting.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/http.md
      - reference/files.md
      - reference/report.md
      - reference/metrics.md
      - reference/evidence.md
  - Explanation:
      - explanation/decisions.md
      - explanation/promises.md
      - explanation/versions.md
      - explanation/load.md
      - explanation/architecture.md
