name: commit-subject
description: Turn a remark about a change into a commit subject that passes a style check.
steps:
  subject:
    agent: subject-writer
    input: ${{ input }}
    review:
      agent: style-critic
      checklist:
        direct: It does not start with "This commit" or "This change".
        short: It has at most 50 characters.
        unpunctuated: It does not end with a full stop.
      max_rounds: 3
output: ${{ steps.subject.output }}
