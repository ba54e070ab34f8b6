// Asks before anything is changed.
import { h, patch, withFields } from './dom.js';
import { capital } from './format.js';
import { refresh } from './router.js';

export const field = (label, input, hint) => h('label.field', h('span', label), input, hint && h('span.faint', hint));

/**
 * Opens a dialog. Its question, or a promise of one, has a title, a body, the text
 * of the button that confirms it, and an act that gets the form's fields. If act
 * fails, the dialog stays open and says why.
 */
export async function ask(question, meanwhile = '') {
  const dialog = h('dialog', { 'aria-labelledby': 'question' });
  const dismiss = () => dialog.close();
  dialog.onclose = () => dialog.remove();
  addEventListener('popstate', dismiss, { once: true });

  let busy = false;
  const problem = h('p.problem', { role: 'alert' });
  const submit = (act) => withFields(async (fields) => {
    if (busy) return;
    dialog.ariaBusy = busy = true;
    patch(problem);
    try {
      await act(fields);
      dismiss();
      refresh();
    } catch (error) {
      patch(problem, capital(error.message), '.');
    }
    dialog.ariaBusy = busy = false;
  });
  const show = ({ title, body, confirm, act, danger, wide }) => {
    dialog.classList.toggle('broad', Boolean(wide));
    dialog.replaceChildren(h('form', { onsubmit: act && submit(act) },
      h('h2', { id: 'question' }, title), body, problem,
      h('.actions',
        h('button', { type: 'button', onclick: dismiss }, act ? 'Cancel' : 'Close'),
        act && h(`button.${danger ? 'danger' : 'primary'}`, confirm))));
    dialog.querySelector('[autofocus], button').focus();
  };

  document.body.append(dialog);
  dialog.showModal();
  if (question instanceof Promise) show({ title: meanwhile, body: h('progress') });
  try {
    show(await question);
  } catch (error) {
    show({ title: 'That cannot be done', body: h('p', capital(error.message), '.') });
  }
}
