name: sudoku
description: Solve a 4×4 sudoku. One agent sees only rows and the other only columns, so each needs the other.
input_schema: {type: string, pattern: "^[1-4.]{16}$"}
steps:
  solve:
    blackboard:
      agents:
        - agent: row-filler
        - agent: column-filler
          when: ${{ memory.working.grid is defined }}
      until: ${{ "." not in memory.working.grid | default(".") }}
      max_turns: 16
    input: ${{ input }}
output: ${{ steps.solve.output.grid }}
