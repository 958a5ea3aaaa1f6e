import shared from "../typescript/eslint.config.js";

const UNTRANSLATED = "Words for the reader go through t(), and into text/zh.ts.";

export default shared
  .map((config) =>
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
              { selector: "JSXText[value=/[A-Za-z]/]", message: UNTRANSLATED },
              {
                selector:
                  "JSXAttribute[name.name=/^(title|label|hint|placeholder|aria-label|text)$/] > Literal[value=/[A-Za-z]/]",
                message: UNTRANSLATED,
              },
              {
                selector: "NewExpression[callee.name='Error'] > :matches(Literal, TemplateLiteral):first-child",
                message: UNTRANSLATED,
              },
            ],
          },
        }
      : config,
  )
  .concat({
    files: ["src/**"],
    rules: {
      "no-restricted-properties": [
        "error",
        { object: "JSON", property: "parse", message: "It rounds large integers and reorders keys: see text/json.ts." },
      ],
    },
  });
