/** @file The tab's selection state, and the server jobs that keep the views in sync with it. */

import { LatestTask } from "./api.js";
import { getElement, hideAlert, showError, showNotice } from "./dom.js";
import { FilmStrip } from "./film-strip.js";
import { FrameViewer } from "./frame-viewer.js";
import { serializeRegion, transformRegion } from "./region.js";
import { ResultPane } from "./result-pane.js";
import { SettingsPanel } from "./settings-panel.js";
import { MAX_PREVIEW_SIDE_LENGTH, computeShrinkFactor } from "./tiled-image.js";
import { Timeline } from "./timeline.js";

const MAX_DRAFT_PIXELS = 1e6; // Output pixels; chosen.

/** Owns the plan, the excluded frames and the region. Any change cancels the running job and starts a new one. */
export class Controller {
  session = null;
  settings;
  #frameSize = null;
  #plan = null;
  /** The FrameRange that the user set for `#plan`, before it was aligned to the reference. Null if automatic. */
  #manualRange = null;
  /** The {reference, manualRange} that the next plan is for, or null. Without `reference`, the server selects one. */
  #pendingSelection = null;
  #excludedIndices = new Set();
  /** The Region, with the `frameIndex` to which its coordinates refer, or null. */
  #region = null;
  /** The last {region, result} for the subject that `#region` marks, or null. */
  #solved = null;
  #isRendering = false;
  #task = new LatestTask();
  #callbacks;
  #resultPane;
  #filmStrip;
  #viewer;
  #timeline;

  /**
   * @param {object} config The result of `fetchConfig`.
   * @param {object} callbacks
   * @param {() => void} callbacks.onChange Called after `state` has changed.
   * @param {(warnings: string[]) => void} callbacks.onWarnings Called with all that is known to be wrong with the burst.
   */
  constructor(config, callbacks) {
    this.#callbacks = callbacks;
    this.settings = new SettingsPanel(config, {
      onChange: () => this.#updateResult(),
      onAdjust: () => this.#renderAdjustment(),
    });
    this.#resultPane = new ResultPane();
    this.#filmStrip = new FilmStrip({ onToggle: (frameIndex) => this.#toggleExclusion(frameIndex) });
    this.#viewer = new FrameViewer({
      onSelect: (region) => this.#setRegion(region),
      onStep: (frameOffset) => this.#timeline.seekBy(frameOffset),
    });
    this.#timeline = new Timeline({
      onSeek: (frameIndex) => this.#viewer.showFrame(frameIndex),
      onReferenceChange: () => this.#setRegion(this.#region),
      onBestView: () => this.#goToBestView(),
      onRangeChange: (range) => this.#setRange(range),
    });
    getElement("solve-cancel").onclick = () => this.#stopSolve();
    getElement("solve-retry").onclick = () => this.#updateResult();
  }

  /**
   * Discard the previous session, and reset the selection and the views for an opened burst.
   * @param {{plan: Plan, faults: object}} planResult The result of a "plan" job.
   * @param {object} [savedState] An earlier `state` of this session, to restore.
   */
  setSession(session, metadata, { plan, faults }, savedState) {
    this.session?.discard();
    this.session = session;
    this.#frameSize = metadata.size;
    this.#plan = plan;
    this.#manualRange = savedState?.manualRange ?? null;
    this.#pendingSelection = savedState?.pendingSelection ?? null;
    this.#region = savedState?.region ?? null;
    this.#excludedIndices = new Set(savedState?.excludedIndices);
    this.#solved = null;
    this.#resultPane.clear();
    this.settings.setSession(session, savedState?.settings);
    this.#viewer.setSession(session, metadata.size, this.#region);
    this.#timeline.setBurst(metadata, plan, this.#manualRange);
    this.#timeline.seekTo(savedState?.frameIndex ?? plan.reference);
    this.#filmStrip.setSession(session, metadata.size);
    this.#filmStrip.showPlan(plan);
    this.#showFaults(faults);
    this.#updateResult({ usesCachedResult: true });
  }

  /** All that the user has chosen, as JSON values. */
  get state() {
    return {
      plan: this.#plan,
      manualRange: this.#manualRange,
      pendingSelection: this.#pendingSelection,
      excludedIndices: [...this.#excludedIndices],
      region: this.#region,
      frameIndex: this.#timeline.frameIndex,
      settings: this.settings.state,
    };
  }

  /** Return the body of a "resolve" job for the current settings, plan and exclusions. Null is the whole picture. */
  buildResolveRequest(region = this.#region) {
    const [start, stop, step] = this.#plan.frames;
    const isInRange = (frameIndex) => frameIndex >= start && frameIndex < stop && (frameIndex - start) % step === 0;
    const exclude = [...this.#excludedIndices].filter(isInRange).sort((first, second) => first - second);
    const { aspect, ...values } = this.settings.values;
    return { ...values, ...this.#plan, exclude, ...serializeRegion(region), aspect: region?.corners ? aspect : null };
  }

  /** The {reference, manualRange} that the user chose last, whether or not it has been planned. */
  get #selection() {
    return this.#pendingSelection ?? { reference: this.#plan.reference, manualRange: this.#manualRange };
  }

  /** Resolve `region`, which may be null. It is drawn on the displayed frame, so that frame becomes the reference. */
  #setRegion(region) {
    const { frameIndex } = this.#timeline;
    this.#region = region && { ...region, frameIndex };
    this.#solved = null;
    if (frameIndex === this.#selection.reference) this.#updateResult();
    else this.#setReference(frameIndex);
  }

  /** Change the reference frame. A manual range that does not contain it reverts to the automatic range. */
  #setReference(reference) {
    const { manualRange } = this.#selection;
    this.#excludedIndices.delete(reference);
    this.#pendingSelection = { reference, manualRange: isWithinRange(manualRange, reference) ? manualRange : null };
    this.#updateResult();
  }

  /** Make the last result's best view the reference, with the region on the same subject. */
  #goToBestView() {
    const frameIndex = this.#solved.result.best_view_index;
    this.#followSubject(frameIndex);
    this.#timeline.seekTo(frameIndex);
    this.#setReference(frameIndex);
  }

  /** Change the range (null for automatic). If the reference is outside it, the server selects a new one. */
  #setRange(manualRange) {
    const reference = this.#selection.reference ?? this.#plan.reference;
    const keepsReference = !manualRange || isWithinRange(manualRange, reference);
    this.#pendingSelection = keepsReference ? { reference, manualRange } : { manualRange };
    this.#updateResult();
  }

  /** Exclude a frame, or include it again. For the reference frame, show an error instead. */
  #toggleExclusion(frameIndex) {
    if (frameIndex === this.#selection.reference) {
      return showError(new Error("The reference cannot be left out; make another frame the reference first"));
    }
    if (!this.#excludedIndices.delete(frameIndex)) this.#excludedIndices.add(frameIndex);
    this.#updateResult();
  }

  /** Cancel the running job, update the plan if necessary, then resolve the region or, without one, preload frames. */
  async #updateResult({ usesCachedResult = false } = {}) {
    const signal = this.#task.start();
    hideAlert();
    this.#callbacks.onChange();
    this.#timeline.showBestView(null);
    if (this.#region) this.#resultPane.markSolving();
    try {
      if (this.#pendingSelection) await this.#updatePlan(signal);
      this.#filmStrip.showFrameStatuses(this.#plan.reference, this.#excludedIndices);
      this.settings.validate();
      if (this.#region) return await this.#resolveRegion(usesCachedResult, signal);
      const { frame_names: frameNames, faults } = await this.session.runJob("preload", this.#plan, signal);
      this.#showFaults(faults);
      this.#filmStrip.showFrameStatuses(this.#plan.reference, this.#excludedIndices);
      this.#filmStrip.loadThumbnails(frameNames);
    } catch (error) {
      if (!signal.aborted) this.#stopSolve(error);
    }
  }

  /** Show the reference crop, a draft and the result, in turn. With `usesCachedResult`, the server may skip the solve. */
  async #resolveRegion(usesCachedResult, signal) {
    const [session, region, request] = [this.session, this.#region, this.buildResolveRequest()];
    const { box } = region;
    const onProgress = (stage, fraction) => this.#resultPane.showProgress(stage, fraction);
    const shrinkFactor = computeShrinkFactor(Math.max(...box.slice(2)), MAX_PREVIEW_SIDE_LENGTH);
    this.#resultPane.showPlaceholder(region, session.fetchPreview(request.reference, shrinkFactor, box, signal), signal);
    // A draft helps only where it resembles the final result and arrives much sooner.
    if (!usesCachedResult && request.method === "learned" && box[2] * box[3] * request.scale ** 2 <= MAX_DRAFT_PIXELS) {
      await this.#resultPane.showDraft(region, await session.runJob("draft", request, signal, onProgress), signal);
    }
    const result = await session.runJob(usesCachedResult ? "render" : "resolve", request, signal, onProgress);
    await this.#resultPane.showResult(region, result, signal);
    this.#solved = { region, result };
    this.#timeline.showBestView(result.best_view_index);
    this.#filmStrip.showFrameStatuses(request.reference, this.#excludedIndices, result.frame_reports);
    this.#filmStrip.loadThumbnails();
  }

  /** Render the result with the sliders' values. Only one job runs at a time, so a drag skips intermediate values. */
  async #renderAdjustment() {
    this.#callbacks.onChange();
    if (this.#isRendering) return;
    this.#isRendering = true;
    const signal = this.#task.start();
    try {
      let request;
      while (JSON.stringify(request) !== JSON.stringify(this.buildResolveRequest())) {
        request = this.buildResolveRequest();
        await this.#resultPane.showResult(this.#region, await this.session.runJob("render", request, signal), signal);
      }
    } catch (error) {
      if (!signal.aborted) this.#stopSolve(error);
    } finally {
      this.#isRendering = false;
    }
  }

  /** Cancel the running job, return to the last plan, and show `error` if there is one. */
  #stopSolve(error) {
    this.#task.cancel();
    this.#resultPane.markStopped();
    this.#applyPlan();
    this.#filmStrip.loadThumbnails();
    if (error) showError(error);
  }

  /** Run a "plan" job for `#pendingSelection`, and apply its plan. */
  async #updatePlan(signal) {
    const { reference, manualRange } = this.#pendingSelection;
    const request =
      reference === undefined
        ? { frames: manualRange, exclude: [...this.#excludedIndices] }
        : { reference, frames: manualRange && alignRangeToFrame(manualRange, reference) };
    const displayedIndex = this.#timeline.frameIndex;
    const { plan, faults } = await this.session.runJob("plan", request, signal);
    this.#plan = plan;
    this.#manualRange = manualRange;
    // If the user has moved on meanwhile, for example to find the end of the range, their frame stays.
    if (reference === undefined && displayedIndex === this.#timeline.frameIndex) this.#timeline.seekTo(plan.reference);
    this.#filmStrip.showPlan(plan);
    this.#showFaults(faults);
    this.#applyPlan();
  }

  /** Drop any pending selection, show `#plan`, and make the region refer to its reference. */
  #applyPlan() {
    const { reference } = this.#plan;
    this.#pendingSelection = null;
    this.#excludedIndices.delete(reference);
    this.#timeline.showPlan(this.#plan, this.#manualRange);
    if (this.#region && this.#region.frameIndex !== reference) this.#moveRegionToReference();
    this.#callbacks.onChange();
  }

  /** Move the region to its subject in the reference, or else unselect it. Tell the user which. */
  #moveRegionToReference() {
    const { reference } = this.#plan;
    const change = `Frame ${reference} is now the reference`;
    if (this.#followSubject(reference)) return showNotice(`${change}. The box has followed its subject`);
    showNotice(`${change}, but the box was drawn on frame ${this.#region.frameIndex}. Mark the subject again`);
    this.#region = this.#solved = null;
    this.#viewer.unselectRegion();
    this.#resultPane.clear();
  }

  /** Move the region to its subject in another frame. Return false if the last result did not find it there. */
  #followSubject(frameIndex) {
    const { region, result } = this.#solved ?? {};
    const isReliable = (report) => report.is_used || frameIndex === result.best_view_index;
    const report = result?.frame_reports.find((each) => each.frame_index === frameIndex && isReliable(each));
    if (!report?.from_reference) return false;
    this.#region = { ...transformRegion(region, report.from_reference, this.#frameSize), frameIndex };
    this.#viewer.showRegion(this.#region);
    return true;
  }

  /** Show the `faults` of a "plan" or "preload" job. */
  #showFaults({ warnings, reasons }) {
    this.#filmStrip.unreadableReasons = reasons;
    this.#callbacks.onWarnings(warnings);
  }
}

/** Return whether `range` is a FrameRange whose [start, stop) contains `frameIndex`, whatever its step. */
const isWithinRange = (range, frameIndex) => range !== null && frameIndex >= range[0] && frameIndex < range[1];

/** Advance the start of a FrameRange by less than one step, so that it includes `frameIndex`. */
const alignRangeToFrame = ([start, stop, step], frameIndex) => [start + ((frameIndex - start) % step), stop, step];
