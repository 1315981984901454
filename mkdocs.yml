# The manual's site, which `make docs` builds with Zensical.
site_name: sayso
docs_dir: build/pages  # docs/gather.py fills it
site_dir: build/site

theme:
  font: false  # the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, search.highlight]

markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { warnings: false }
            docstring_section_style: list
            extensions: [docs/fence_examples.py]
            filters: ["!^_", "!^(request|start)$"]  # a guard has these two only for sayso's own integrations
            merge_init_into_class: true
            separate_signature: true
            show_overloads: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Concepts: concepts.md
  - Tutorials:
      - coding-agents.md
      - tutorials/your-agent.md
      - tutorials/audit.md
  - How-to guides:
      - guides/write-a-policy.md
      - guides/cut-down-holds.md
      - guides/set-budgets.md
      - users.md
      - approve-from-a-phone.md
      - guides/deploy-a-fleet.md
      - guides/back-up-and-restore.md
      - guides/upgrade.md
  - Reference:
      - Authority: [grants.md, guard.md, budgets.md, shell.md, policies.md, drafting.md, replay.md]
      - People: [approvals.md, console.md, notifications.md, remote-approval.md]
      - Inputs and outcomes: [taint.md, screening.md, redaction.md, claims.md, crossnode.md]
      - The record: [ledger.md, auditing.md, witnesses.md, compliance.md]
      - Models: [models.md, specifications.md, gateway.md, instrumentation.md]
      - Integrations: [frameworks.md, mcp.md, server.md, workflows.md, databases.md, web-apps.md, peers.md, testing.md]
      - api.md
      - reference/python.md
      - commands.md
      - reference/commands.md
      - reference/policy.md
      - formats.md
      - limits.md
  - Background: [threat-model.md, benchmarks.md, comparison.md, architecture.md, CHANGELOG.md, CONTRIBUTING.md]
