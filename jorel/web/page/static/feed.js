// Data that is fetched again and again, and knows whether it can still be believed.

import { redraw } from "./dom.js";

const REFRESH_MS = 2000;
const STALE_MS = 6000; // a frozen replica gives no error, so silence must count as one

export class Feed {
  data = null;
  error = null;
  at = 0; // when the data came, or else when it was first asked for
  #subject = null;
  #polls = true;
  #request = null;
  #next = 0;

  /** Fetches if it is time to. What was fetched for another subject is dropped at once. */
  follow(subject, load, polls = true) {
    if (subject !== this.#subject) {
      Object.assign(this, { data: null, error: null, at: Date.now() });
      [this.#subject, this.#polls] = [subject, polls];
      this.expire();
    }
    if (load && !this.#request && Date.now() >= this.#next && !(document.hidden && this.data)) this.#fetch(load);
  }

  /** An answer that is on its way may be from before an action, so it is not waited for. */
  expire() {
    [this.#request, this.#next] = [null, 0];
  }

  get stale() {
    if (this.error) return !this.error.isRefusal;
    return this.#subject !== null && this.#polls && Date.now() - this.at > STALE_MS;
  }

  async #fetch(load) {
    const request = (this.#request = load());
    const outcome = await request.then(
      (data) => ({ data, error: null, at: Date.now() }),
      (error) => (error.isRefusal ? { data: null, error } : { error }),
    );
    if (request !== this.#request) return;
    Object.assign(this, outcome);
    [this.#request, this.#next] = [null, this.#polls || this.stale ? Date.now() + REFRESH_MS : Infinity];
    redraw();
  }
}
