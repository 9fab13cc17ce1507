# Copy to .gitlab-ci.yml, in a repository that has a sdkdiff.toml.
sdkdiff:
  image: python:3.11
  variables:
    # Put the git URL of your copy of sdkdiff here, and a commit in place of main. The path of a wheel will do too.
    SDKDIFF_SOURCE: git+https://git.example.com/OWNER/sdkdiff.git@main
    SDKDIFF_HOME: $CI_PROJECT_DIR/.sdkdiff-home
  cache:
    key: sdkdiff
    paths: [.sdkdiff-home]
    when: always
  script:
    - python -m venv .sdkdiff-venv
    - .sdkdiff-venv/bin/pip install --quiet "$SDKDIFF_SOURCE"
    - .sdkdiff-venv/bin/sdkdiff matrix --explain --out sdkdiff-report
  artifacts:
    when: always
    expose_as: sdkdiff report
    paths: [sdkdiff-report/]
    reports:
      junit: sdkdiff-report/junit.xml
