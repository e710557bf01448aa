// Splits SQL into its statements, which takes knowing where a semicolon is only text.

/** A line's comment, a string or a quoted name.  Or the start of one that `endOf` must follow. */
const OPAQUE = /--[^\r\n]*|\/\*|\b[eE]'|'[^']*'?|"[^"]*"?|(?<![\w$\x80-\uFFFF])\$[\w\x80-\uFFFF]*\$/g;
const IN_COMMENT = /\/\*|\*\//g;
const IN_ESCAPED = /\\.|''|'/gs;
const FUNCTION_BODY = /\bbegin atomic\b(?:.*?;)?? ?end\b/g;

function next(pattern: RegExp, text: string, from: number): RegExpExecArray | null {
  pattern.lastIndex = from;
  return pattern.exec(text);
}

/** Where what `opener` began comes to its end.  Comments nest. */
function endOf(opener: string, text: string, from: number): number {
  if (opener.startsWith('$')) {
    const closer = text.indexOf(opener, from);
    return closer < 0 ? text.length : closer + opener.length;
  }
  const inside = opener === '/*' ? IN_COMMENT : /^e/i.test(opener) && IN_ESCAPED;
  for (let depth = 1; inside && depth > 0; from = inside.lastIndex) {
    const [mark] = next(inside, text, from) ?? [];
    if (!mark) return text.length;
    if (mark === '/*') depth++;
    if (mark === '*/' || mark === "'") depth--;
  }
  return from;
}

/** They come in lower case, with single spaces, no comments, and '' for whatever is quoted. */
export function statementsOf(text: string): string[] {
  let bare = '';
  let at = 0;
  for (let found; (found = next(OPAQUE, text, at)); at = endOf(found[0], text, OPAQUE.lastIndex)) {
    bare += text.slice(at, found.index) + (/^[-/]/.test(found[0]) ? ' ' : "''");
  }
  bare = (bare + text.slice(at)).replace(/\s+/g, ' ').toLowerCase();
  return bare.replace(FUNCTION_BODY, '').split(';').map((part) => part.trim()).filter(Boolean);
}
