site_name: jaxrat
site_description: Text models in JAX that show which words they decided on
site_dir: build/site
use_directory_urls: false  # So that the site also works when opened from the disk.
strict: true

theme:
  name: readthedocs
  highlightjs: false  # Pygments does it while building.
  navigation_depth: 2
extra_css: [site.css]

markdown_extensions:
  - codehilite: {noclasses: true, nobackground: true, guess_lang: false}
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - index.md
  - A CSV file:
      - phrases.md
      - your-data.md
  - A model that you have:
      - your-model.md
      - language-models.md
      - hugging-face.md
  - A paper's method:
      - methods.md
      - black-boxes.md
      - datasets.md
      - compare.md
      - reproduction.md
  - A JAX model:
      - steps.md
      - architecture.md
  - For everyone:
      - metrics.md
      - runs.md
      - speed.md
      - flags.md
      - api.md
