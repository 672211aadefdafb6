// Shows times in the reader's zone. The seconds tell apart two things made in one minute.

const localTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function showLocalTimes(container) {
  for (const time of container.querySelectorAll("time")) {
    time.textContent = localTime.format(new Date(time.dateTime));
  }
}
