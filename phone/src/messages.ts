// The wording of the pipeline's verdicts and advice.
import type { BurstSource } from "./burst";
import type { ResolvedRegion, Verdict } from "./pipeline";

/** The label on a gallery thumbnail. */
export const VERDICT_LABELS: Record<Verdict, string> = {
  detail: "More detail",
  denoised: "No new detail",
  "single-frame": "Only enlarged",
};

/** Advice by source and by advice code, since the remedies differ. The code "none" has no message. */
const ADVICE_MESSAGES: Record<BurstSource, Record<string, string>> = {
  camera: {
    shaken: "Too much shake: most frames are blurred or far off. Brace the phone, and retake.",
    dark: "Low light smeared the frames. Retake on a tripod, with the night tone.",
    still: "The phone did not move, so only noise can be removed. Hold it in your hand, or turn on the tone.",
  },
  photos: {
    shaken: "Too much shake: most photos are blurred or far off. Brace the camera, and retake.",
    dark: "Low light smeared the photos. Retake in more light.",
    still: "The photos do not move, so only noise can be removed. Take them with the camera in your hand.",
  },
  video: {
    shaken: "Most frames here are blurred or far off. Choose a steadier moment.",
    dark: "Low light smeared the frames. Choose a steadier moment.",
    still:
      "The picture does not move here, so only noise can be removed. Choose a moment with slight motion.",
  },
};

const SINGLE_FRAME_MESSAGES: Record<BurstSource, string> = {
  camera: "The camera stopped after one frame, which holds no hidden detail.",
  photos: "One frame holds no hidden detail. Choose several photos of the same view.",
  video: "Only one frame could be read here, and it holds no hidden detail.",
};

/** Returns the advice for a new burst, or undefined if there is none. */
export function getAdviceMessage(
  source: BurstSource,
  frameCount: number,
  adviceCode: string,
): string | undefined {
  return frameCount === 1 ? SINGLE_FRAME_MESSAGES[source] : ADVICE_MESSAGES[source][adviceCode];
}

/** Returns the sentence beside a resolved region. */
export function getVerdictMessage({ verdict, resolutionGain }: ResolvedRegion): string {
  if (verdict === "detail") return `More detail: ${resolutionGain.toFixed(1)}× one frame's.`;
  return verdict === "denoised" ? "No new detail; it may be cleaner." : "Only enlarged, nothing gained.";
}
