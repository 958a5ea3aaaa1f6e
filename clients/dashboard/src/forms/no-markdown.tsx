/** Stands in for the form library's own Markdown, which admits HTML. See `alias` in build.js. */

export function Markdown({ children }: { children: string }) {
  return <>{children}</>;
}
