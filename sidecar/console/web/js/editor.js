// Edit and redrive. Only what a person has changed is sent, so all else keeps its bytes.
import { about, parseExactly } from './api.js';
import { compact, fromHex, jsonError, layOut, toBase64, toHex } from './body.js';
import { ask, field } from './dialog.js';
import { h, patch } from './dom.js';
import { plan, start } from './jobs.js';

const MAX_EDITABLE = 4 << 20;

/** Returns the text to edit, and what makes an edit's body of it. A text area knows only one kind of line break. */
function editable({ kind, text, bytes }) {
  const crlf = text?.includes('\r');
  if (kind === 'binary' || (crlf && /\r(?!\n)|(?<!\r)\n/.test(text))) {
    return { label: 'Body, in hex', shown: toHex(bytes), save: (typed) => ({ body_base64: toBase64(fromHex(typed)) }) };
  }
  if (kind === 'json' && !text.trim().includes('\n')) {
    const shown = layOut(text).map(([, part]) => part).join('');
    return { label: 'Body', shown, save: (typed) => ({ body_text: jsonError(typed) ? typed : compact(typed) }) };
  }
  return { label: 'Body', shown: text.replaceAll('\r', ''), save: (typed) => ({ body_text: crlf ? typed.replaceAll('\n', '\r\n') : typed }) };
}

/** Returns a box that holds text, and what gives its new text, or undefined if it has none. */
function box(tag, text, attributes) {
  const element = h(tag, { spellcheck: 'false', autocapitalize: 'off', autocomplete: 'off', ...attributes });
  element.value = text;
  const before = element.value;
  element.setSelectionRange(0, 0);
  return [element, () => (element.value === before ? undefined : element.value)];
}

function parseHeaders(text) {
  if (jsonError(text)) throw new Error(`the headers are not JSON: ${jsonError(text)}`);
  return parseExactly(text);
}

export function edit(queue, letter, content, then) {
  if (content.bytes.length > MAX_EDITABLE) {
    return ask({ title: 'This body is too long to edit here', body: h('p', 'Use “antidote dlq export --editable”, and then “antidote dlq redrive --from”.') });
  }
  const { label, shown, save } = editable(content);
  const hint = h('span.warning', { 'aria-live': 'polite' });
  const check = ({ target }) => patch(hint, content.kind === 'json' && label === 'Body' && jsonError(target.value) && `This is no longer JSON: ${jsonError(target.value)}`);
  const [body, newBody] = box('textarea', shown, { name: 'body', rows: 12, autofocus: true, oninput: check });
  const [headers, newHeaders] = box('textarea', JSON.stringify(letter.headers, null, 2), { name: 'headers', rows: 6 });
  const [subject, newSubject] = box('input', letter.subject, { name: 'subject' });
  return ask({
    title: `Edit and redrive ${letter.message_id}`,
    wide: true,
    body: [
      field(label, [body, hint]),
      h('details', h('summary', 'Headers and subject'), field('Headers, as a JSON object', headers), field('Subject or routing key', subject)),
      letter.position && h('label.option', h('input', { type: 'checkbox', name: 'reopen', checked: true }),
        h('span', 'Reopen ', h('bdi.name', letter.conversation), ', and redrive all its dead letters in their order. Otherwise this one goes alone, after any newer messages.')),
      h('p.faint', 'The edited message replaces this dead letter. The audit log records you as ', h('strong', about.actor), ', with the SHA-256 of both bodies.'),
    ],
    confirm: 'Save and redrive',
    act: async ({ reopen }) => {
      const changes = { id: letter.id, subject: newSubject() };
      if (newBody() !== undefined) Object.assign(changes, save(newBody()));
      if (newHeaders() !== undefined) changes.headers = parseHeaders(newHeaders());
      await start(await plan(queue, { action: 'redrive', edit: changes, conversation: reopen && letter.conversation }));
      then();
    },
  });
}
