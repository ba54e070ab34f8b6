// A message's body as text, JSON or hex. JSON is laid out token by token, and never
// parsed into values, so every number and escape stays as the producer wrote it.

// Past this, laying out JSON would make the tab stutter.
const MAX_JSON = 1 << 20;
const MAX_INDENT = 40;

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
const CONTROL = /[\0-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f]/;

const fromBase64 = (text) => Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
export const toBase64 = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(''));

/** Returns why text is not JSON, or '' if it is. */
export function jsonError(text) {
  try {
    JSON.parse(text);
    return '';
  } catch (error) {
    return error.message;
  }
}

/** Returns {kind, bytes, text}, where kind is json, text or binary. */
export function decode(base64) {
  const bytes = fromBase64(base64);
  let text;
  try {
    text = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return { kind: 'binary', bytes };
  }
  if (CONTROL.test(text)) return { kind: 'binary', bytes };
  return { kind: text.length <= MAX_JSON && !jsonError(text) ? 'json' : 'text', bytes, text };
}

export const compact = (json) => json.match(TOKEN).join('');

/** Returns valid JSON as a list of [kind, text], where kind is key, string, literal or '' for the rest. */
export function layOut(json) {
  const tokens = json.match(TOKEN);
  let depth = 0;
  const newLine = () => `\n${'  '.repeat(Math.min(depth, MAX_INDENT))}`;
  return tokens.map((token, i) => {
    if ('{['.includes(token)) return ['', '}]'.includes(tokens[i + 1]) ? token : (depth++, token + newLine())];
    if ('}]'.includes(token)) return ['', '{['.includes(tokens[i - 1]) ? token : (depth--, newLine() + token)];
    if (token === ',') return ['', token + newLine()];
    if (token === ':') return ['', ': '];
    if (token[0] !== '"') return ['literal', token];
    return [tokens[i + 1] === ':' ? 'key' : 'string', token];
  });
}

const hexOf = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0')).join(' ');

function rows(bytes, width, rowOf) {
  return Array.from({ length: Math.ceil(bytes.length / width) }, (_, i) => rowOf(bytes.subarray(i * width, (i + 1) * width), i * width)).join('\n');
}

export const toHex = (bytes) => rows(bytes, 16, hexOf);

export function fromHex(text) {
  const digits = text.replace(/\s/g, '');
  if (digits.length % 2 || /[^0-9a-f]/i.test(digits)) throw new Error('the body must be pairs of hex digits, such as 0a ff');
  return Uint8Array.from(digits.match(/../g) ?? [], (pair) => Number.parseInt(pair, 16));
}

/** Offsets, hex and printable characters, width bytes to a row. */
export const hexDump = (bytes, width) => rows(bytes, width, (row, offset) => [
  offset.toString(16).padStart(4, '0'),
  hexOf(row).padEnd(3 * width - 1),
  Array.from(row, (byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : '·')).join(''),
].join('  '));
