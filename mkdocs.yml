site_name: Triga
site_description: Numerical Python on CPUs, CUDA, OpenCL and MPI
site_dir: build/site
use_directory_urls: false  # so that the site also opens from a disk
exclude_docs: tools/

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [site.css]

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

hooks:
  - docs/tools/reference.py
  - docs/tools/sources.py

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Tutorial: index.md
  - install.md
  - gallery.md
  - Writing kernels:
      - arrays.md
      - loops.md
      - language.md
      - groups.md
      - gradients.md
      - debugging.md
      - tuning.md
      - Porting: porting.md
  - Running them:
      - devices.md
      - Arrays on devices: device-arrays.md
      - splitting.md
      - mpi.md
      - tasks.md
      - recording.md
      - export.md
  - Solvers:
      - algorithms.md
      - linalg.md
      - banded.md
      - iterative.md
      - tridiagonal.md
      - hydro.md
      - hydro-physics.md
      - lattice.md
      - transport.md
      - Supernova:
          - supernova.md
          - supernova-runs.md
          - supernova-matter.md
  - Reference:
      - functions.md
      - command.md
      - formats.md
      - performance.md
      - limits.md
      - api.md
      - api-solvers.md
      - api-command.md
  - For contributors:
      - contributing.md
      - architecture.md
