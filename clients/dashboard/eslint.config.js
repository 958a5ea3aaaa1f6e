import shared from "../typescript/eslint.config.js";

export default shared.map((config) =>
  config.files
    ? {
        ...config,
        files: ["**/*.ts", "**/*.tsx"],
        languageOptions: {
          ...config.languageOptions,
          parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname },
        },
        rules: {
          ...config.rules,
          "@typescript-eslint/no-confusing-void-expression": ["error", { ignoreArrowShorthand: true }],
          "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
          "no-restricted-syntax": [
            "error",
            { selector: "[name=/^(dangerouslySetInnerHTML|innerHTML)$/]", message: "Users' text stays text." },
          ],
        },
      }
    : config,
).concat({
  files: ["src/**"],
  rules: {
    "no-restricted-properties": [
      "error",
      { object: "JSON", property: "parse", message: "It rounds large integers and reorders keys: see text/json.ts." },
    ],
  },
});
